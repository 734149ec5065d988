targets: [x86-64-linux-avx2-fma, x86-64-linux, arm-64-linux, arm-64-osx, x86-64-windows]

generators:
  - source: generators/conduct.py
    matrix: {type: [float32, float64]}
    gradient: true
