"""The one table reader, for training and forecasting alike."""
