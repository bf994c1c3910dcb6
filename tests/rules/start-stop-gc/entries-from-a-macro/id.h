#define ID(name, value) \
    __attribute__((used, section("ids"))) static const int id_##name = value
