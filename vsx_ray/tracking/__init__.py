"""All MLflow."""
