"""Published VS-TDX accuracies, to stand beside ours."""

CREDIT = (
    "Chung, Yu, Kim, Chee and Ro, “Enhanced Vision-Language Models for Diverse Sensor Understanding”, "
    "Table II, as printed (single runs, 200 images per sensor, k=3)"
)
QUESTIONS = 10_160
COLUMNS = (
    "existence", "counting", "position", "description", "perception",
    "contextual", "sensor_understanding", "understanding",
)  # fmt: skip
# The model that the shipped sweeps train by default.
FIGURES = {
    "thermal": {
        "Qwen2-VL-7B": (76.1, 47.7, 72.7, 77.6, 68.5, 70.6, 62.8, 66.7),
        "Qwen2-VL-7B + SFT": (85.7, 50.8, 80.5, 82.6, 74.9, 85.8, 80.6, 83.2),
        "Qwen2-VL-7B + SAFT": (89.1, 52.3, 80.5, 88.4, 77.6, 89.0, 85.7, 87.4),
    },
    "depth": {
        "Qwen2-VL-7B": (75.1, 38.4, 64.1, 81.6, 64.8, 65.0, 19.3, 42.1),
        "Qwen2-VL-7B + SFT": (83.0, 44.2, 73.3, 89.0, 72.4, 75.6, 30.6, 53.1),
        "Qwen2-VL-7B + SAFT": (84.4, 44.2, 74.8, 90.0, 73.3, 80.5, 59.8, 70.2),
    },
    "xray": {
        "Qwen2-VL-7B": (71.0, 39.7, 63.7, 84.4, 64.7, 76.0, 64.4, 70.2),
        "Qwen2-VL-7B + SFT": (78.2, 43.8, 70.5, 89.8, 70.6, 84.4, 84.2, 84.3),
        "Qwen2-VL-7B + SAFT": (79.8, 45.0, 73.7, 91.4, 72.5, 86.4, 86.0, 86.2),
    },
}
