"""What the flows do, by concern. Only this package knows MLflow, DVC, Great Expectations, S3 and Ray."""
