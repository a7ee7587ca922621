<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
  "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<!-- As Unspool serves it. -->
<node>
  <!-- At /org/gnome/Sysprof2. Every method needs the polkit action org.gnome.sysprof2.perf-event-open. -->
  <interface name="org.gnome.Sysprof2">
    <method name="PerfEventOpen">
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="pid" type="i" direction="in"/>
      <arg name="cpu" type="i" direction="in"/>
      <arg name="flags" type="t" direction="in"/>
      <arg type="h" direction="out"/>
    </method>
    <!-- Each symbol's address, type letter and name. -->
    <method name="GetKernelSymbols">
      <arg type="a(tys)" direction="out"/>
    </method>
  </interface>
</node>
