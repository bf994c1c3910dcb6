"""What a team asks of its images: keepmark.toml and baselines."""
