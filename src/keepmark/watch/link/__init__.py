"""Running a linker, and gathering the evidence about what it did."""
