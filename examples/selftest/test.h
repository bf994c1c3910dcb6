// Each TEST adds itself to a list before `main` starts, as in googletest and Catch2.
struct Test {
    Test(bool (*run)());
    bool (*run)();
    Test *next;
};

#define TEST(name)                 \
    static bool name();            \
    static Test name##_test(name); \
    static bool name()
