"""All MLflow. It takes seconds to import, and is imported and called only within `mlflow_environment`."""
