<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
  "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<!-- As Unspool serves it. -->
<node>
  <!-- At /org/gnome/Sysprof3/Unwinder. Needs the polkit action org.gnome.sysprof3.profile. -->
  <interface name="org.gnome.Sysprof3.Unwinder">
    <!--
      Unwinds the samples of perf events, each given with its CPU, until event_fd is readable.
      Returns a socket that carries the capture.

      The annotation gives the second form, which Sysprof 48 calls: with a descriptor to write to
      as a fourth argument, Unwind returns nothing.
    -->
    <method name="Unwind">
      <arg name="stack_size" type="u" direction="in"/>
      <arg name="perf_fds" type="a(hi)" direction="in"/>
      <arg name="event_fd" type="h" direction="in"/>
      <arg type="h" direction="out"/>
      <annotation name="org.unspool.AlsoTakes" value="ua(hi)hh"/>
    </method>
  </interface>
</node>
