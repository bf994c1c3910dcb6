__attribute__((section("ids"))) const int id = 7;
