struct Test { explicit Test(void (*body)()); };
