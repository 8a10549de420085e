"""The frozen records that the journal stores and that proposers and strategies receive."""
