"""From a model's folder to the attention and the products that it needs."""
