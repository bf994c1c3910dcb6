typedef struct { unsigned network, mask, port; } route;

#define IN_TABLE __attribute__((used, retain, section("routes")))
