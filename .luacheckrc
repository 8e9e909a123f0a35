std = "lua54"
exclude_files = { "build", ".venv" }
