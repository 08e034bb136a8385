"""What a trained model gives: scores, test forecasts and the future."""
