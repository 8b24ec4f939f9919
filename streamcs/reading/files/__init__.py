"""Containers: from a file in any format to sheets of named columns."""
