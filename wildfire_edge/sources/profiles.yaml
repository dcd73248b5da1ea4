# Thermal camera profiles. None has been tested on the camera hardware; see docs/cameras.md.
#
# usb_id:      vendor:product ID for auto-detection. Null if the camera's mode cannot be detected.
#              With `stacked`, the camera must also support that frame size.
# telemetry:   frame size -> number of telemetry rows, at the top or the bottom.
# stacked:     frame size -> first row of 16-bit data, below an AGC image, in a YUYV frame.
# byte_order:  byte order of the received 16-bit values.
# units:       units of 16-bit frames. Defaults to raw counts.

boson: &boson
  usb_id: "09cb:4007"
  telemetry: {640x514: 2, 320x258: 2}
boson-high-gain:  # radiometric, with TLinear on
  <<: *boson
  usb_id: null
  units: centikelvin, ceiling=140
boson-low-gain:
  <<: *boson
  usb_id: null
  units: scale=0.02, offset=-273.15, ceiling=500

lepton: &lepton  # on a PureThermal board
  usb_id: "1e4e:0100"
  telemetry: {160x122: 2, 80x63: 3}
lepton-high-gain:  # 2.5 or 3.5, in steps of 0.01 K
  <<: *lepton
  usb_id: null
  units: centikelvin, ceiling=181
lepton-low-gain:  # in steps of 0.1 K
  <<: *lepton
  usb_id: null
  units: decikelvin, ceiling=400

infiray:  # InfiRay P2 Pro and Topdon TC001, in their default range
  usb_id: "0bda:5830"
  stacked: {256x384: 192}
  units: scale=0.015625, offset=-273.15, ceiling=150

siyi:  # ZT6 and ZT30. Their RTSP stream is a palette image; this profile is for their raw frames.
  byte_order: big
  units: scale=0.015625, offset=-273.15
