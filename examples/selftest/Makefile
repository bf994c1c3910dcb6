CXXFLAGS = -O2 -g
TESTS = libtests.a

selftest: main.o libtests.a
	$(CXX) main.o $(TESTS) -o $@

libtests.a: math_test.o
	$(AR) rcs $@ $^

main.o math_test.o: test.h
