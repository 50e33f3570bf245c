"""cuDNN attention plans that are built while calls go on, through NVIDIA's `nvidia-cudnn-frontend`."""
