"""DeepLiDAR (Qiu et al., 2019): its network, simulated scans, training stages and ablations."""
