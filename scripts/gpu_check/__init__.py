"""The code of scripts/gpu-check. plan.toml says what runs, and main.py runs it."""
