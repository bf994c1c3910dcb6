#define ID(name, value) \
    __attribute__((used, retain, section("ids"))) static const int id_##name = value
