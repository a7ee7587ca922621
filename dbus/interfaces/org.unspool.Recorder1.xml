<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
  "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<!-- As Unspool serves it. -->
<node>
  <!-- At /org/unspool/Recorder1, on the name org.gnome.Sysprof3. -->
  <interface name="org.unspool.Recorder1">
    <!--
      Starts a recording, and returns a socket that carries the capture. Shut down the socket's
      write side to end it.

      One target: pidfds (ah) with from-exec (b), cgroup (h), or everything (b).
      Settings: frequency (u), stack-size (u), kernel (b), bpf (b), and the others in
      docs/dbus-api.md.

      The caller's own processes without kernel frames need the polkit action
      org.unspool.record-own; org.gnome.sysprof3.profile allows anything.
    -->
    <method name="Record">
      <arg name="options" type="a{sv}" direction="in"/>
      <arg type="h" direction="out"/>
    </method>
  </interface>
</node>
