"""Programs that run in processes of their own. Each stands alone, and imports none of ours."""
