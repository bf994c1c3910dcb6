__attribute__((used, section("ids"))) const int id = 7;
