raise KeyError("a setting that this deploy lacks")
