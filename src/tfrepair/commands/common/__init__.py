"""What every command uses: loading a wheel, workers, results and their JSON document."""
