"""From a link and its outcome to the tables that its record stores."""
