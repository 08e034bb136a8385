"""Tables, and how they are split, scaled and cut into windows."""
