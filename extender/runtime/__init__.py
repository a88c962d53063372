"""What every process needs: settings, input files, logs and background tasks."""
