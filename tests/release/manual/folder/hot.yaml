extends: cpu_light
