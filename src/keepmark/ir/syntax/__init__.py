"""IR as text: tokens, and the reader that cuts a module into entities."""
