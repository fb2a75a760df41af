"""The leaderboard: rankings, score tables, the site and submissions."""
