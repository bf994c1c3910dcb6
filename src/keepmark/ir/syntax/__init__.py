"""IR as text: tokens, the reader that cuts a module into entities, and the document that holds them."""
