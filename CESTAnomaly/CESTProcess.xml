<?xml version="1.0" encoding="UTF-8"?>
<executable>
  <category>SpinScout.Batch</category>
  <title>CEST Process</title>
  <description>Compute an exam's corrected Z-spectra, maps, lesion overlay and report.</description>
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
      <name>healthy_volume</name>
      <longflag>healthy_volume</longflag>
      <description>A label map to train on.</description>
      <label>Healthy region</label>
      <channel>input</channel>
    </image>
    <image type="label">
      <name>lesion_volume</name>
      <longflag>lesion_volume</longflag>
      <description>Replaces the detected one.</description>
      <label>Known lesion</label>
      <channel>input</channel>
    </image>
    <image>
      <name>t2w_volume</name>
      <longflag>t2w_volume</longflag>
      <description>The overlay's background, instead of the exam's.</description>
      <label>T2W</label>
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
    <image>
      <name>anomaly</name>
      <longflag>anomaly</longflag>
      <description>In multiples of the threshold.</description>
      <label>Anomaly map</label>
      <channel>output</channel>
    </image>
    <image type="label">
      <name>lesion</name>
      <longflag>lesion</longflag>
      <description>The voxels above the threshold.</description>
      <label>Lesion</label>
      <channel>output</channel>
    </image>
    <image type="dynamic-contrast-enhanced" fileExtensions=".seq.nrrd">
      <name>zspectrum</name>
      <longflag>zspectrum</longflag>
      <description>Corrected and denoised.</description>
      <label>Z-spectra</label>
      <channel>output</channel>
    </image>
    <table fileExtensions=".csv">
      <name>regions</name>
      <longflag>regions</longflag>
      <description>Each map in each region.</description>
      <label>Region table</label>
      <channel>output</channel>
    </table>
  </parameters>
  <parameters>
    <label>Detection</label>
    <description>Detection settings.</description>
    <file>
      <name>model</name>
      <longflag>model</longflag>
      <description>Model from `spinscout train`.</description>
      <label>Model</label>
      <channel>input</channel>
    </file>
    <file>
      <name>healthy</name>
      <longflag>healthy</longflag>
      <description>Healthy region to train on, instead of a model.</description>
      <label>Healthy</label>
      <channel>input</channel>
    </file>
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
    <string>
      <name>seed</name>
      <longflag>seed</longflag>
      <description>Random seed; results are reproducible on the same machine.</description>
      <label>Seed</label>
      <default>0</default>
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
    <file>
      <name>label_names</name>
      <longflag>label_names</longflag>
      <description>Lookup table with the labels' names.</description>
      <label>Label names</label>
      <channel>input</channel>
    </file>
    <string-enumeration>
      <name>denoise</name>
      <longflag>denoise</longflag>
      <description>Denoising method.</description>
      <label>Denoise</label>
      <default>iris</default>
      <element>iris</element>
      <element>iris-paper</element>
      <element>mppca</element>
      <element>mlsvd</element>
      <element>svd</element>
      <element>none</element>
    </string-enumeration>
    <string>
      <name>pools</name>
      <longflag>pools</longflag>
      <description>Lorentzian pools: 5, 6, 4 (plain fit), a JSON file, or none.</description>
      <label>Pools</label>
      <default>5</default>
    </string>
    <string>
      <name>asymmetry</name>
      <longflag>asymmetry</longflag>
      <description>Further offsets for MTRasym, such as 2,3.</description>
      <label>Asymmetry</label>
    </string>
    <string-enumeration>
      <name>register</name>
      <longflag>register</longflag>
      <description>Register T2W and DWI to the CEST, from the header geometry.</description>
      <label>Register</label>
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
      <description>Mask on any grid, or `tissue`. Default: brain, else tissue.</description>
      <label>Mask</label>
      <channel>input</channel>
    </file>
    <string>
      <name>t2w</name>
      <longflag>t2w</longflag>
      <description>T2-weighted scan, the overlay's background.</description>
      <label>T2W</label>
    </string>
    <string>
      <name>dwi</name>
      <longflag>dwi</longflag>
      <description>Diffusion scan.</description>
      <label>DWI</label>
    </string>
    <string>
      <name>t1</name>
      <longflag>t1</longflag>
      <description>T1 series, or a T1 map in seconds, for AREX.</description>
      <label>T1</label>
    </string>
    <string>
      <name>t2</name>
      <longflag>t2</longflag>
      <description>Multi-echo series, for a T2 map.</description>
      <label>T2</label>
    </string>
    <file>
      <name>b1map</name>
      <longflag>b1map</longflag>
      <description>Map of B1 as a fraction of the nominal power.</description>
      <label>B1 map</label>
      <channel>input</channel>
    </file>
    <file>
      <name>labels</name>
      <longflag>labels</longflag>
      <description>Label image or .seg.nrrd, for the region tables.</description>
      <label>Labels</label>
      <channel>input</channel>
    </file>
  </parameters>
</executable>
