"""Result files: the record from which MLflow runs and the leaderboard are built."""
