__attribute__((section("ids"))) static const int id = 7;
