"""The wheel format, as far as the gate and inspection must know it."""
