"""Precompiled headers and unity builds change no answer."""

import pytest

from support import need

FILES = {
    "all.h": """
        #pragma once
        #include <stdio.h>
        __attribute__((section(".isr"))) void handler();
        template <int N> struct Id { static int value; };
    """,
    "main.cpp": """
        #include "all.h"
        __attribute__((section(".fast"))) static int twice(int v) { return v * 2; }
        int main(int argc, char **) { return twice(argc); }
    """,
    "table.cpp": """
        #include "all.h"
        void handler() {}
        template <int N> __attribute__((used)) int Id<N>::value = N;
        template struct Id<7>;
        __attribute__((used, retain)) static const char pinned[] = "1.0";
    """,
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.21)
        project(app CXX)
        add_executable(app main.cpp table.cpp)
        target_precompile_headers(app PRIVATE all.h)
        target_compile_options(app PRIVATE -O2 -ffunction-sections -fdata-sections)
        target_link_options(app PRIVATE -Wl,--gc-sections)
    """,
}
CAUSES = {"handler": "unreferenced", "twice": "inlined", "Id<7>::value": "unreferenced", "pinned": "retain"}


def causes(project, image):
    return {mark["name"]: mark["cause"] for mark in project.json(f"check {image}")["marks"]}


@pytest.mark.parametrize(("cxx", "unity"), [("g++", "ON"), ("clang++-22", "OFF")])
def test_cmake(project, cxx, unity):
    need("ninja", cxx)
    project.write(FILES).run(f"cmake -G Ninja -B out -DCMAKE_CXX_COMPILER={cxx} -DCMAKE_UNITY_BUILD={unity}")
    assert causes(project.build("ninja -C out"), "out/app") == CAUSES


def test_gccs_lto(project):
    cxx = "g++ -O2 -flto -fdata-sections -fpch-preprocess"
    project.write(FILES).build(
        f"{cxx} all.h", f"{cxx} -c main.cpp table.cpp", f"{cxx} main.o table.o -Wl,--gc-sections -o app"
    )
    assert causes(project, "app") == CAUSES | {"handler": "lto-dropped"}
