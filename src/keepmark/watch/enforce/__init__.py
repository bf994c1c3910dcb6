"""Making marks hold where the toolchain would not, and running IR passes within a compile."""
