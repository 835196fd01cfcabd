"""Micro-Manager, through pymmcore-plus: a streaming camera, and `useq` sequences."""
