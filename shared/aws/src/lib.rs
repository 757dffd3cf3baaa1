//! The engine's ports on AWS, and the Lambda entry point.
