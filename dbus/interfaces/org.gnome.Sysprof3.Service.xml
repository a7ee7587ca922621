<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
  "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<!-- As Unspool serves it. -->
<node>
  <!-- At /org/gnome/Sysprof3. Every method needs the polkit action org.gnome.sysprof3.profile. -->
  <interface name="org.gnome.Sysprof3.Service">
    <!-- Calls perf_event_open(2). For no group, pass handle -1. -->
    <method name="PerfEventOpen">
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="pid" type="i" direction="in"/>
      <arg name="cpu" type="i" direction="in"/>
      <arg name="group" type="h" direction="in"/>
      <arg name="flags" type="t" direction="in"/>
      <arg type="h" direction="out"/>
    </method>
    <!-- Reads a file under /proc or /sys. The path and the reply end in a NUL. -->
    <method name="GetProcFile">
      <arg name="path" type="ay" direction="in"/>
      <arg type="ay" direction="out"/>
    </method>
    <!-- Opens such a file for reading. -->
    <method name="GetProcFd">
      <arg name="path" type="ay" direction="in"/>
      <arg type="h" direction="out"/>
    </method>
    <method name="ListProcesses">
      <arg type="ai" direction="out"/>
    </method>
    <!-- Attributes, with commas: cmdline, comm, maps, statm, mountinfo, cgroup. -->
    <method name="GetProcessInfo">
      <arg name="attributes" type="s" direction="in"/>
      <arg type="aa{sv}" direction="out"/>
    </method>
    <!-- These two return the old value, which is put back when the caller leaves the bus. -->
    <method name="SetGovernor">
      <arg name="governor" type="s" direction="in"/>
      <arg type="s" direction="out"/>
    </method>
    <method name="SetParanoid">
      <arg name="level" type="i" direction="in"/>
      <arg type="i" direction="out"/>
    </method>
  </interface>
</node>
