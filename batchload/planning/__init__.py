"""Turn a dataset into a plan: unwrap it, recognise and trace its transforms, and explain them."""
