"""The ready models and their cards, which tools/make_ready_models.py writes."""
