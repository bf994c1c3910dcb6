int unwatched_table[4];
