<?xml version="1.0" encoding="UTF-8"?>
<executable>
  <category>SpinScout.Batch</category>
  <title>CEST Quantify</title>
  <description>Map exchange rates and concentrations by a Bloch-McConnell fit.</description>
  <version>0.3.0</version>
  <license>MIT</license>
  <contributor>The SpinScout contributors</contributor>
  <parameters>
    <label>Input</label>
    <description>The job's input, as nodes or paths.</description>
    <string>
      <name>exam</name>
      <longflag>exam</longflag>
      <description>An exam's path, or its CEST scans separated by |.</description>
      <label>Exam</label>
    </string>
    <image type="dynamic-contrast-enhanced" fileExtensions=".seq.nrrd">
      <name>series</name>
      <longflag>series</longflag>
      <description>A series in the scene, instead of a path.</description>
      <label>Series</label>
      <channel>input</channel>
    </image>
    <image type="label">
      <name>mask_volume</name>
      <longflag>mask_volume</longflag>
      <description>A label map, instead of a mask file.</description>
      <label>Mask</label>
      <channel>input</channel>
    </image>
    <image type="label">
      <name>labels_volume</name>
      <longflag>labels_volume</longflag>
      <description>A label map, instead of a file.</description>
      <label>Labels</label>
      <channel>input</channel>
    </image>
  </parameters>
  <parameters>
    <label>Output</label>
    <description>The job's output, as nodes or paths.</description>
    <string>
      <name>output</name>
      <longflag>output</longflag>
      <description>For all maps, tables and the report.</description>
      <label>Result directory</label>
    </string>
    <table fileExtensions=".csv">
      <name>regions</name>
      <longflag>regions</longflag>
      <description>Each map in each region.</description>
      <label>Region table</label>
      <channel>output</channel>
    </table>
    <image>
      <name>rate</name>
      <longflag>rate</longflag>
      <description>Of the first solute, in 1/s.</description>
      <label>Rate</label>
      <channel>output</channel>
    </image>
    <image>
      <name>mm</name>
      <longflag>mm</longflag>
      <description>Of the first solute, in mM.</description>
      <label>Concentration</label>
      <channel>output</channel>
    </image>
  </parameters>
  <parameters>
    <label>Analysis</label>
    <description>Analysis settings.</description>
    <string>
      <name>solute</name>
      <longflag>solute</longflag>
      <description>A solute, such as creatine:1.9:4. A fourth part fixes its T2 in ms. Separate values by |.</description>
      <label>Solute</label>
    </string>
    <string-enumeration>
      <name>mt</name>
      <longflag>mt</longflag>
      <description>Line of the semisolid pool, which tissue needs.</description>
      <label>MT</label>
      <default>none</default>
      <element>none</element>
      <element>super-lorentzian</element>
      <element>lorentzian</element>
    </string-enumeration>
    <string>
      <name>sequence</name>
      <longflag>sequence</longflag>
      <description>Pulseq file with the pulses' shape and timing; one per CEST scan. Separate values by |.</description>
      <label>Sequence</label>
    </string>
    <string>
      <name>repetition_time</name>
      <longflag>repetition_time</longflag>
      <description>Time from one saturation to the next, instead of the header's.</description>
      <label>Repetition time</label>
    </string>
    <string>
      <name>flip_angle</name>
      <longflag>flip_angle</longflag>
      <description>Flip angle of the readout, instead of the header's.</description>
      <label>Flip angle</label>
    </string>
  </parameters>
  <parameters advanced="true">
    <label>Computing</label>
    <description>Computing settings.</description>
    <string-enumeration>
      <name>device</name>
      <longflag>device</longflag>
      <description>Compute device; auto selects CUDA if it is usable.</description>
      <label>Device</label>
      <default>auto</default>
      <element>auto</element>
      <element>cpu</element>
      <element>cuda</element>
      <element>mps</element>
    </string-enumeration>
  </parameters>
  <parameters advanced="true">
    <label>Processing</label>
    <description>Processing settings.</description>
    <string-enumeration>
      <name>motion</name>
      <longflag>motion</longflag>
      <description>Correct rigid motion between frames.</description>
      <label>Motion</label>
      <default>true</default>
      <element>true</element>
      <element>false</element>
    </string-enumeration>
  </parameters>
  <parameters advanced="true">
    <label>Reading</label>
    <description>Reading settings.</description>
    <file>
      <name>offsets</name>
      <longflag>offsets</longflag>
      <description>Offsets in frame order: text, CSV, xlsx, .mat, Pulseq or a sidecar. One file, or one per series. Separate values by |.</description>
      <label>Offsets</label>
      <channel>input</channel>
    </file>
    <string-enumeration>
      <name>offset_unit</name>
      <longflag>offset_unit</longflag>
      <description>Unit of an offset list that states none.</description>
      <label>Offset unit</label>
      <default>stated</default>
      <element>stated</element>
      <element>ppm</element>
      <element>hz</element>
    </string-enumeration>
    <string>
      <name>offset_parameter</name>
      <longflag>offset_parameter</longflag>
      <description>Bruker parameter that contains the offsets.</description>
      <label>Offset parameter</label>
    </string>
    <string>
      <name>variable</name>
      <longflag>variable</longflag>
      <description>A .mat variable's role: series, offsets, m0, mask, b0map, b1map or t1map. Separate values by |.</description>
      <label>Variable</label>
    </string>
    <string>
      <name>field_strength</name>
      <longflag>field_strength</longflag>
      <description>Field strength, if the file states none.</description>
      <label>Field strength</label>
    </string>
    <string>
      <name>voxel_size</name>
      <longflag>voxel_size</longflag>
      <description>Voxel size of a .mat file, such as 0.2x0.2x1.</description>
      <label>Voxel size</label>
    </string>
  </parameters>
  <parameters advanced="true">
    <label>Scans</label>
    <description>Scans settings.</description>
    <string>
      <name>scans</name>
      <longflag>scans</longflag>
      <description>The CEST scans to use, such as 4,5,6.</description>
      <label>Scans</label>
    </string>
    <string>
      <name>wassr</name>
      <longflag>wassr</longflag>
      <description>WASSR scan.</description>
      <label>WASSR</label>
    </string>
    <string>
      <name>wasabi</name>
      <longflag>wasabi</longflag>
      <description>WASABI scan, for B0 and B1.</description>
      <label>WASABI</label>
    </string>
    <string>
      <name>m0</name>
      <longflag>m0</longflag>
      <description>Unsaturated scan (S0).</description>
      <label>M0</label>
    </string>
    <file>
      <name>b0map</name>
      <longflag>b0map</longflag>
      <description>B0 map: the water offset in ppm.</description>
      <label>B0 map</label>
      <channel>input</channel>
    </file>
    <file>
      <name>mask</name>
      <longflag>mask</longflag>
      <description>Mask on any grid. Default: all tissue.</description>
      <label>Mask</label>
      <channel>input</channel>
    </file>
    <file>
      <name>labels</name>
      <longflag>labels</longflag>
      <description>Label image on any grid, for the region tables.</description>
      <label>Labels</label>
      <channel>input</channel>
    </file>
    <string>
      <name>t1</name>
      <longflag>t1</longflag>
      <description>T1 series, or a T1 map in seconds.</description>
      <label>T1</label>
    </string>
    <string>
      <name>t2</name>
      <longflag>t2</longflag>
      <description>Multi-echo series, or a T2 map in seconds.</description>
      <label>T2</label>
    </string>
    <file>
      <name>b1map</name>
      <longflag>b1map</longflag>
      <description>Map of B1 as a fraction of the nominal power.</description>
      <label>B1 map</label>
      <channel>input</channel>
    </file>
  </parameters>
</executable>
