<?xml version="1.0" encoding="UTF-8"?>
<executable>
  <category>SpinScout.Batch</category>
  <title>CEST Dynamic</title>
  <description>Map the change after an injection, and tabulate each region's time course.</description>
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
      <name>auc</name>
      <longflag>auc</longflag>
      <description>The area under each voxel's time course.</description>
      <label>AUC</label>
      <channel>output</channel>
    </image>
    <table fileExtensions=".csv">
      <name>courses</name>
      <longflag>courses</longflag>
      <description>Of each region.</description>
      <label>Time courses</label>
      <channel>output</channel>
    </table>
  </parameters>
  <parameters>
    <label>Analysis</label>
    <description>Analysis settings.</description>
    <string>
      <name>baseline</name>
      <longflag>baseline</longflag>
      <description>Number of time points before the injection.</description>
      <label>Baseline</label>
    </string>
    <string>
      <name>peak</name>
      <longflag>peak</longflag>
      <description>The agent's offset. Default: the largest change.</description>
      <label>Peak</label>
    </string>
    <string>
      <name>interval</name>
      <longflag>interval</longflag>
      <description>Time between time points.</description>
      <label>Interval</label>
    </string>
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
    <string-enumeration>
      <name>drift</name>
      <longflag>drift</longflag>
      <description>Correct the drift of the signal level.</description>
      <label>Drift</label>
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
  </parameters>
</executable>
