"""The programs of the multilingual task's stages: `fit` makes a transform, `transform` runs one."""
