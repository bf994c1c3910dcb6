__attribute__((used, section("ids"))) static const int id = 7;
