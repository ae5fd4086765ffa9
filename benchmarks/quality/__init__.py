"""The default model beside default CatBoost and LightGBM."""
