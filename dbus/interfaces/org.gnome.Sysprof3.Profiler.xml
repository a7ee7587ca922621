<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
  "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<!-- As Unspool serves it. -->
<node>
  <!-- At /org/gnome/Sysprof3/RAPL. Every method needs the polkit action org.gnome.sysprof3.profile. -->
  <interface name="org.gnome.Sysprof3.Profiler">
    <!-- Writes a capture with the processor's power, once a second, to fd. -->
    <method name="Start">
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="fd" type="h" direction="in"/>
    </method>
    <!-- Returns once the capture is complete, and at once if there is none. -->
    <method name="Stop">
    </method>
    <property name="Capabilities" type="a{sv}" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>
    </property>
  </interface>
</node>
