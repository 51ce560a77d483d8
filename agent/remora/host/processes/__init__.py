"""Starting process trees under shims, and watching them."""
